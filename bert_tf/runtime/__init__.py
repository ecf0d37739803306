"""The devices that a model runs on, and the one runner that evaluates and predicts."""
