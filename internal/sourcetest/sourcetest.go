// Package sourcetest tells a test where it is, in the form that errors and reports use,
// so that the test does not depend on its file's name.
package sourcetest

import (
	"fmt"
	"path/filepath"
	"runtime"
)

// File returns the name of its caller's file, without the folder.
func File() string {
	_, file, _, _ := runtime.Caller(1)
	return filepath.Base(file)
}

// Line returns its caller's place, as "a_test.go:12".
func Line() string {
	_, file, line, _ := runtime.Caller(1)
	return fmt.Sprintf("%s:%d", filepath.Base(file), line)
}
