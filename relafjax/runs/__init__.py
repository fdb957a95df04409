"""What is stored: a run's folder, and a saved model."""
