"""What would have happened: inference, an intervention, and prediction with the same noise."""
