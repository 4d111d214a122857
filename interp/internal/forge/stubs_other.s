//go:build !(amd64 || arm64)

// With an assembly file, the package may declare functions without bodies.
