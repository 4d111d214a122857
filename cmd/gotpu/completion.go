package main

import (
	_ "embed"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// bashFallback lets cobra's script work where the package bash-completion is not installed.
//
//go:embed fallback.bash
var bashFallback string

// fishFolders completes the one flag that takes a folder, for which cobra's script would offer files too.
const fishFolders = `complete -c gotpu -n '__fish_seen_subcommand_from install' -l prefix -xa '(__fish_complete_directories)'`

func completionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "completion bash|zsh|fish",
		Short: "Print a script with which a shell completes these commands",
		Long: `Add the line for your shell to its start-up file:

  bash   ~/.bashrc                    eval "$(gotpu completion bash)"
  zsh    ~/.zshrc, after compinit     eval "$(gotpu completion zsh)"
  fish   ~/.config/fish/config.fish   gotpu completion fish | source`,
		DisableFlagsInUseLine: true,
		ValidArgs:             []string{"bash", "zsh", "fish"},
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 || !slices.Contains(cmd.ValidArgs, args[0]) {
				return wrongForm(cmd)
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			return outcome(0, writeScript(cmd.OutOrStdout(), cmd.Root(), args[0]))
		},
	}
}

// writeScript writes a script that asks the program what to offer, so one that was saved does not go out of date.
func writeScript(w io.Writer, root *cobra.Command, shell string) error {
	const withDescriptions = true
	switch shell {
	case "zsh":
		return root.GenZshCompletion(w)
	case "fish":
		if err := root.GenFishCompletion(w, withDescriptions); err != nil {
			return err
		}
		_, err := fmt.Fprintln(w, fishFolders)
		return err
	default:
		if _, err := fmt.Fprintln(w, bashFallback); err != nil {
			return err
		}
		return root.GenBashCompletionV2(w, withDescriptions)
	}
}

// offerFiles has the shell complete the names of files. Where nothing says otherwise, it offers none.
var offerFiles = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)

// offerCommandsAfterSettings completes a command that follows a setting. By itself, cobra offers commands only before any flag.
func offerCommandsAfterSettings(root *cobra.Command, args []string, typed string) (offers []cobra.Completion, _ cobra.ShellCompDirective) {
	if len(args) > 0 || len(chosenSettings(root)) == 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	for _, cmd := range root.Commands() {
		if cmd.IsAvailableCommand() && strings.HasPrefix(cmd.Name(), typed) {
			offers = append(offers, cobra.CompletionWithDesc(cmd.Name(), cmd.Short))
		}
	}
	return offers, cobra.ShellCompDirectiveNoFileComp
}

// completeWords has shells offer some words as a flag's value.
func completeWords(cmd *cobra.Command, flag string, words ...string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
}

// completeFiles has shells offer files as a flag's value.
func completeFiles(cmd *cobra.Command, flag string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, offerFiles))
}
