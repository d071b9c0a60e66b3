"""From observations to a verdict. No code of the learner's runs here."""
