// With an assembly file, the package may declare a function without a body.
