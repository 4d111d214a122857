//go:build !((linux || darwin) && (amd64 || arm64))

package symbols

var unix []listing
