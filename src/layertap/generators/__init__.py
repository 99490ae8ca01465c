"""Small valid models with their inputs, drawn from what each operator's definition allows."""
