"""What puts one request on the wire and brings back its response."""
