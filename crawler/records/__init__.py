"""The plain data that the other packages pass between them."""
