package backend

// Noter is a Program that may have something to tell the user after a launch.
type Noter interface {
	// Notes returns each of them once.
	Notes() []string
}
