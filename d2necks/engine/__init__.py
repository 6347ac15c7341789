"""Training, evaluating and predicting. `train.py` holds a whole run, from top to bottom."""
