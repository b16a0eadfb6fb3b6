"""Neural networks. They know tensors, and nothing of tasks, data or training loops."""
