"""Running an op: `function.load` for users, and `passes` and `arrays` beneath it for the checker and the tuner."""
