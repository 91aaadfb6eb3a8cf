"""Charts as inline SVG, one to a module. Their colours and type come from the stylesheet."""
