"""The way from a request to its handlers, written once for both protocols."""
