package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/charmbracelet/x/ansi"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// execute runs a command line that starts no session, in this process.
func execute(line string) (string, error) {
	var out strings.Builder
	root := rootCommand()
	root.SetArgs(strings.Split(line, " "))
	root.SetOut(&out)
	root.SetErr(new(strings.Builder))
	err := root.Execute()
	return out.String(), err
}

func TestFlagsMayStandBeforeAndAfterTheCommand(t *testing.T) {
	u := newUser(t)
	u.write("a.go", "fmt.Println(os.Args)\n%mode")
	for _, line := range []string{
		"run a.go b --mode fuse -- --chip",
		"--mode fuse run a.go b -- --chip",
		"--mode=debug run a.go b --mode=fuse --help=false -- --chip",
	} {
		if out, _ := u.gotpu(line, 0); !strings.Contains(out, "[a.go b --chip]") || !strings.Contains(out, "fuse") {
			t.Errorf("%s prints %q", line, out)
		}
	}
}

func TestMistakesInTheCommandLineAreNamed(t *testing.T) {
	u := newUser(t)
	for line, want := range map[string]string{
		"instal":                      "did you mean install?",
		"instal --prefix x":           "did you mean install?",
		"help instal":                 "did you mean install?",
		"run.go":                      "use gotpu run FILE",
		"repl a.go":                   "use gotpu run FILE",
		"run":                         "run needs a file",
		"run a.go --mdoe x":           "did you mean --mode?",
		"run a.go -mode x":            "did you mean --mode?",
		"run a.go --mode":             "--mode needs a value",
		"run a.go --output=":          "--output needs a file's name",
		"--prefix x":                  "--prefix goes after gotpu install",
		"run a.go --prefix x":         "--prefix goes with gotpu install, and not with gotpu run",
		"devices --json=yes":          "--json takes no value",
		"install --user --sys-prefix": "none of the others can be",
		"kernel":                      "-f FILE",
		"completion":                  "bash|zsh|fish",
		"completion csh":              "bash|zsh|fish",
	} {
		if _, errs := u.gotpu(line, 2); !strings.Contains(errs, want) || !strings.HasSuffix(errs, " --help for more.\n") {
			t.Errorf("%s prints %q, want %q", line, errs, want)
		}
	}
}

func TestTheKernelTakesWhatLaunchersPass(t *testing.T) {
	u := newUser(t)
	for _, line := range []string{"kernel -f missing.json", "kernel --f=missing.json notebook.ipynb"} {
		if _, errs := u.gotpu(line, 1); !strings.Contains(errs, "missing.json") {
			t.Errorf("%s prints %q", line, errs)
		}
	}
}

func TestEveryCommandHasHelpThatFitsATerminal(t *testing.T) {
	root := rootCommand()
	for _, cmd := range append(descendants(root), root) {
		path := strings.TrimPrefix(cmd.CommandPath(), "gotpu")
		help, err := execute(strings.TrimSpace(path + " -h"))
		if err != nil || !strings.Contains(help, "Usage:\n  "+cmd.CommandPath()) {
			t.Errorf("%s -h gives %v and\n%s", cmd.CommandPath(), err, help)
		}
		if again, _ := execute("help" + path); again != help {
			t.Errorf("gotpu help%s prints\n%s\nand not\n%s", path, again, help)
		}
		for _, sub := range cmd.Commands() {
			if !strings.Contains(help, "\n  "+sub.Name()+" ") {
				t.Errorf("%s is missing from\n%s", sub.Name(), help)
			}
		}
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if f.Usage == "" || !strings.Contains(help, " --"+f.Name+" ") {
				t.Errorf("--%s is not described in\n%s", f.Name, help)
			}
		})
		for line := range strings.Lines(help) {
			if ansi.StringWidth(line) > helpWidth {
				t.Errorf("%s: too wide: %s", cmd.Name(), line)
			}
		}
	}
	if out, _ := execute("--version"); out != "gotpu devel\n" {
		t.Errorf("--version prints %q", out)
	}
}

func TestShellsAreToldWhatToOffer(t *testing.T) {
	// The last line is cobra's directive.
	const files, noFiles, folders = ":0", ":4", ":16"
	for line, want := range map[string][]string{
		"ins":                 {"inspect", "install", noFiles},
		"--chip=v7x ru":       {"run", noFiles},
		"run ":                {files},
		"run a.go --output ":  {files},
		"run --precision ":    {"medium", "high", "highest", noFiles},
		"cache pr":            {"prune", noFiles},
		"cache list --tier ":  {"shared", "remote", noFiles},
		"cache warm ":         {files},
		"fit . --attention ":  {"flash", "plain", noFiles},
		"fit . --batch ":      {noFiles},
		"install --prefix ":   {folders},
		"devices --ch":        {"--check", noFiles},
		"help dev":            {"devices", noFiles},
		"completion ":         {"bash", "zsh", "fish", noFiles},
		"--mode fuse kernel ": {noFiles},
	} {
		out, err := execute(cobra.ShellCompNoDescRequestCmd + " " + line)
		if got := strings.Fields(out); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q is offered %q and %v, want %q", line, got, err, want)
		}
	}
}
