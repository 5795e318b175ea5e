"""The reactive side: the view, the translator, the interpreter, the cycle and the tree rules."""
