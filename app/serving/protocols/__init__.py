"""Each way of writing a prediction request and its answer: a function from `Call` to `Reply`."""
