"""What a report says about a trained model's confidence, its mistakes and its training labels."""
