"""What the user asks for: the options, their limits, and the errors that refuse a request."""
