"""What training minimises: the losses of pre-training, fine-tuning and distilling."""
