"""What lies between a model's tool call and the world."""
