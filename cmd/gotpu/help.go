package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// helpWidth is the width that flags' descriptions are wrapped to. Each command's Long is written to fit it.
const helpWidth = 80

// variablesKey is the annotation that holds a command's environment variables, laid out for its help.
const variablesKey = "variables"

// helpTemplate differs from cobra's in that it wraps flags, sets settings apart from them, and lists variables.
const helpTemplate = `{{.Short}}.

Usage:
  {{.UseLine}}
{{with .Long}}
{{.}}
{{end}}{{if .HasAvailableSubCommands}}
Commands:
{{range .Commands}}{{if not .Hidden}}  {{rpad .Name .NamePadding}} {{.Short}}
{{end}}{{end}}{{end}}{{with .Example}}
Examples:
{{.}}
{{end}}
Flags:
{{flagUsages . false}}{{with flagUsages . true}}
Settings, default first. --mode is also the magic %mode and GOTPU_MODE:
{{.}}{{end}}{{with .Annotations.variables}}
Variables:{{.}}
{{end}}{{if .HasAvailableSubCommands}}
{{.CommandPath}} COMMAND --help describes a command.
{{end}}`

// addHelp sets up --help and the command "help" for a tree of commands that is otherwise complete.
func addHelp(root *cobra.Command) {
	cobra.AddTemplateFunc("flagUsages", flagUsages)
	root.SetHelpTemplate(helpTemplate)
	root.PersistentFlags().BoolP("help", "h", false, "print help")

	root.InitDefaultHelpCmd()
	help, _, _ := root.Find([]string{"help"})
	help.Use = "help [COMMAND]"
	help.Short = "List the commands, or describe one"
	help.Long = ""
	help.Args = func(_ *cobra.Command, args []string) error {
		topic, rest, _ := root.Find(args)
		if topic.HasSubCommands() {
			return topic.ValidateArgs(rest)
		}
		return nil
	}
}

// flagUsages describes either a command's settings or its other flags.
func flagUsages(cmd *cobra.Command, settings bool) string {
	group := pflag.NewFlagSet(cmd.Name(), pflag.ContinueOnError)
	group.SortFlags = false
	cmd.Flags().SortFlags = false
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if isSetting(f) == settings {
			group.AddFlag(f)
		}
	})
	return group.FlagUsagesWrapped(helpWidth)
}
