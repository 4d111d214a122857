package magics

// This file has the magics that stand in for a shell: !COMMAND and %env.

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/secret"
)

// grace is how long an interrupted command has before it is killed.
const grace = 500 * time.Millisecond

// command runs a line in the system's shell.
func (m *Magics) command(ctx context.Context, line string) error {
	if line == "" {
		return errors.New(" needs a command after it, as in !ls")
	}
	stdin, stdout, stderr := m.session.Files()
	atTerminal := isTerminal(stdin)
	if atTerminal {
		// A file that a child has been given takes no deadlines, and interrupts need the session's to.
		if terminal, err := os.Open("/dev/tty"); err == nil {
			defer terminal.Close()
			stdin = terminal
		}
	}
	c := shell(ctx, line, atTerminal)
	c.Stdin, c.Stdout, c.Stderr = stdin, stdout, stderr
	if err := c.Run(); err != nil {
		return fmt.Errorf("%.60s: %w", secret.HideKnown(line), err)
	}
	return nil
}

// isTerminal avoids f.Fd, which would end the file's deadlines.
func isTerminal(f *os.File) (is bool) {
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { is = term.IsTerminal(int(fd)) })
	}
	return is
}

func (m *Magics) env(_ context.Context, text string) error {
	if text == "" {
		m.listEnvironment()
		return nil
	}
	name, value, assigns := secret.Assignment(text)
	if assigns && value != secret.Hidden {
		return m.setVariable(name, value)
	}
	current, isSet := os.LookupEnv(name)
	secret.Remember(name, current)
	switch {
	case assigns && !isSet: // The line is from the history or a saved notebook.
		m.note("%s is not set, since its value was not saved; set it before gotpu starts, or in this line.", name)
	case !isSet:
		return fmt.Errorf("%s is not set", name)
	case !assigns:
		m.println(current)
	}
	return nil
}

// listEnvironment hides what looks like a secret, since notebooks are shared.
func (m *Magics) listEnvironment() {
	var list strings.Builder
	for _, pair := range slices.Sorted(slices.Values(os.Environ())) {
		name, value, _ := strings.Cut(pair, "=")
		list.WriteString(name + "=" + secret.Listed(name, value) + "\n")
	}
	m.session.Print("stdout", secret.HideKnown(list.String()))
}

func (m *Magics) setVariable(name, value string) error {
	if err := os.Setenv(name, value); err != nil {
		return errors.New("the form is %env [NAME[=VALUE]]")
	}
	secret.Remember(name, value)
	for _, setting := range dispatch.Settings {
		if setting.Variable() == name {
			m.note("%s is read when a session starts; %%%s changes this one.", name, setting.Name)
		}
	}
	return nil
}
