"""What is done with a trained policy: scoring it, filming it and exporting it."""
