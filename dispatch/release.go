package dispatch

// ReleaseMemory frees the tensors that nothing can reach, such as the locals of a function that
// has panicked, and gives their memory back to the system. It forces a garbage collection.
func ReleaseMemory() {
	with("", func(rt *runtime) {
		rt.engine.Collect()
		rt.backends.TrimIfIdle()
	})
}
