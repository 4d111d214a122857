package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gotpu/gotpu/internal/typo"
)

// This file words the mistakes that cobra finds, so that each says what to type instead.

func wrongForm(cmd *cobra.Command) error { return errors.New("the form is " + cmd.UseLine()) }

// arguments accepts from least to most arguments. The error for too few begins with the command's name and needs.
func arguments(least, most int, needs string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("%s needs %s; %w", cmd.Name(), needs, wrongForm(cmd))
		}
		return nil
	}
}

func noArguments(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return wrongForm(cmd)
	}
	return nil
}

// noSubcommand refuses any argument of a command that has subcommands, since cobra has found that it names none.
func noSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var names []string
	for _, sub := range cmd.Commands() {
		names = append(names, sub.Name())
	}
	hint := typo.Hint(args[0], names)
	if hint == "" || strings.ContainsAny(args[0], "./") {
		hint = "; to run a file, use gotpu run FILE"
	}
	return fmt.Errorf("%q is not a command%s", args[0], hint)
}

func explainFlagError(cmd *cobra.Command, err error) error {
	// After a misspelt command, its flags are unknown too. The command is the mistake to name.
	if args := cmd.Flags().Args(); cmd.HasSubCommands() && len(args) > 0 {
		return cmd.ValidateArgs(args)
	}
	var (
		unknown *pflag.NotExistError
		missing *pflag.ValueRequiredError
		invalid *pflag.InvalidValueError
	)
	switch {
	case errors.As(err, &unknown) && unknown.GetSpecifiedShortnames() != "":
		name, _, _ := strings.Cut(unknown.GetSpecifiedShortnames(), "=")
		return unknownFlag(cmd, "-"+name)
	case errors.As(err, &unknown):
		return unknownFlag(cmd, "--"+unknown.GetSpecifiedName())
	case errors.As(err, &missing):
		placeholder, _ := pflag.UnquoteUsage(missing.GetFlag())
		return fmt.Errorf("--%s needs a value, as in --%[1]s %s", missing.GetFlag().Name, placeholder)
	case errors.As(err, &invalid) && invalid.GetFlag().Value.Type() == "bool":
		return fmt.Errorf("--%s takes no value", invalid.GetFlag().Name)
	case errors.As(err, &invalid):
		return fmt.Errorf("--%s: %w", invalid.GetFlag().Name, invalid.Unwrap())
	default:
		return err
	}
}

// unknownFlag names the commands that do take a flag, or else the flag that it may be a misspelling of.
func unknownFlag(cmd *cobra.Command, flag string) error {
	var owners []string
	for _, other := range descendants(cmd.Root()) {
		if other.LocalFlags().Lookup(strings.TrimPrefix(flag, "--")) != nil {
			owners = append(owners, other.CommandPath())
		}
	}
	if len(owners) > 0 && cmd.HasSubCommands() {
		return fmt.Errorf("%s goes after %s", flag, strings.Join(owners, " or "))
	}
	if len(owners) > 0 {
		return fmt.Errorf("%s goes with %s, and not with %s", flag, strings.Join(owners, " or "), cmd.CommandPath())
	}
	var known []string
	cmd.Flags().VisitAll(func(f *pflag.Flag) { known = append(known, "--"+f.Name) })
	return fmt.Errorf("%s has no flag %q%s", cmd.CommandPath(), flag, typo.Hint(flag, known))
}

// descendants lists the commands below one, each before its own subcommands.
func descendants(cmd *cobra.Command) []*cobra.Command {
	var all []*cobra.Command
	for _, sub := range cmd.Commands() {
		all = append(all, sub)
		all = append(all, descendants(sub)...)
	}
	return all
}
