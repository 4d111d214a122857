// Command gotpu is a Go notebook kernel and REPL on an embedded TPU tensor runtime.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"

	"github.com/gotpu/gotpu/internal/version"
)

// commands is the table that parsing, help and shell completion all follow.
func commands() []command {
	return []command{
		replCommand(),
		runCommand(),
		inspectCommand(),
		installCommand(),
		kernelCommand(),
		cacheCommand(),
		fitCommand(),
		devicesCommand(),
		completionCommand(),
		helpCommand(),
	}
}

// A misuse is a mistake in the command line.
type misuse struct{ error }

func main() {
	if len(os.Args) > 1 && os.Args[1] == completeWord {
		printCompletions(os.Args[2:])
		os.Exit(0)
	}
	c, err := parse(os.Args[1:])
	status := 0
	if err == nil {
		status, err = c.execute()
	}
	switch {
	case errors.As(err, &misuse{}):
		fmt.Fprintf(os.Stderr, "gotpu: %v\nRun %s for more.\n", err, strings.Join(strings.Fields("gotpu "+c.named+" --help"), " "))
		status = 2
	case err != nil:
		fmt.Fprintln(os.Stderr, "gotpu:", err)
		status = max(status, 1)
	}
	os.Exit(status)
}

// A session's own heap is about 2 MiB, so Go would collect every thousand ops. The collector counts
// a ballast as live, and lets that much more garbage gather. Nothing touches its pages.
const ballastBytes = 16 << 20

func (c commandLine) execute() (status int, err error) {
	defer runtime.KeepAlive(make([]byte, ballastBytes))
	switch {
	case c.has("version"):
		fmt.Println("gotpu", version.String())
	case c.has("help") && c.named == "":
		fmt.Print(overview())
	case c.has("help"):
		fmt.Print(c.command.help())
	default:
		return c.command.run(c)
	}
	return 0, nil
}
