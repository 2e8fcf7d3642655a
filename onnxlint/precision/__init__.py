"""What a target's arithmetic does to a model's results, simulated in onnxruntime."""
