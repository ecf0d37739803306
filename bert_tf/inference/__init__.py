"""Using a trained model: `load`, what it returns, and looking inside."""
