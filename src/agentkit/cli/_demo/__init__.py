"""The scenes of `agentkit demo`. Only the model is scripted: all that is shown has happened."""
