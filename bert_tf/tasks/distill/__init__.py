"""Teaching a small model what a trained one predicts (Hinton, Vinyals and Dean 2015)."""
