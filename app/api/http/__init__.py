"""HTTP plumbing: middleware, request bodies, downloads and error responses."""
