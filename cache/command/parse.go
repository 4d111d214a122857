package command

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/internal/typo"
	"github.com/gotpu/gotpu/internal/units"
)

// Parse reads the words that follow %cache. The request covers the session's memory as well as the folders.
func Parse(args []string) (Request, error) {
	var parsed *Request
	root := New(AllTiers(), func(_ *cobra.Command, r Request) error {
		parsed = &r
		return nil
	})
	root.CompletionOptions.DisableDefaultCmd = true
	root.SetArgs(append([]string{}, args...)) // cobra takes nil to mean os.Args
	root.SetOut(io.Discard)
	root.SetErr(io.Discard)
	if err := root.Execute(); err != nil {
		return Request{}, err
	}
	if parsed == nil { // help was asked for
		return Request{}, errors.New("the commands are list, show KEY, remove KEY, prune and verify; gotpu cache --help describes them")
	}
	return *parsed, nil
}

// New returns the command "cache", with a subcommand for each Action on the given tiers.
// Executing it parses the arguments, and passes the request to handle.
func New(tiers []cache.Tier, handle func(*cobra.Command, Request) error) *cobra.Command {
	p := &parser{tiers: tiers, handle: handle, request: Request{Tiers: tiers}}
	root := p.command(List, "cache [COMMAND]", "Look after the compile cache", checkSubcommand)
	root.AddCommand(
		p.command(List, "list [KEY...]", "List the tiers and their entries; this is the default", cobra.ArbitraryArgs),
		p.command(Show, "show KEY...", "Show all that is known of an entry", func(cmd *cobra.Command, keys []string) error {
			return requireForm(cmd, len(keys) > 0)
		}),
		p.removeCommand(),
		p.pruneCommand(),
		p.command(Verify, "verify [KEY...]", "Check entries, and fail if any is damaged", cobra.ArbitraryArgs),
	)
	return root
}

// A parser fills in a request as flags are read.
type parser struct {
	tiers   []cache.Tier
	handle  func(*cobra.Command, Request) error
	request Request
}

// command returns a command that takes --tier, and keys as its arguments.
func (p *parser) command(action Action, use, short string, checkArgs cobra.PositionalArgs) *cobra.Command {
	cmd := &cobra.Command{
		Use:               use,
		Short:             short,
		Args:              checkArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			p.request.Action = action
			for _, arg := range args {
				key, err := ParseKey(arg)
				if err != nil {
					return err
				}
				p.request.Keys = append(p.request.Keys, key)
			}
			return p.handle(cmd, p.request)
		},
	}
	names := tierNames(p.tiers)
	cmd.Flags().Func("tier", "cover only one `TIER`: "+strings.Join(names, " or "), func(name string) error {
		tier, err := ParseTier(name, p.tiers)
		p.request.Tiers = []cache.Tier{tier}
		return err
	})
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("tier", cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}

func (p *parser) removeCommand() *cobra.Command {
	var all bool
	cmd := p.command(Remove, "remove KEY...|--all", "Remove entries", func(cmd *cobra.Command, keys []string) error {
		return requireForm(cmd, all == (len(keys) == 0))
	})
	cmd.Flags().BoolVar(&all, "all", false, "remove every entry")
	return cmd
}

func (p *parser) pruneCommand() *cobra.Command {
	cmd := p.command(Prune, "prune", "Remove what is damaged, from another version, or over the limit", func(cmd *cobra.Command, keys []string) error {
		return requireForm(cmd, len(keys) == 0)
	})
	cmd.Flags().Func("max-size", "also remove the least recently used, down to a `SIZE` such as 10MiB", func(text string) (err error) {
		p.request.MaxBytes, err = units.ParseBytes(text)
		return err
	})
	cmd.Flags().Func("older-than", "also remove what has not been used for an `AGE` such as 30d or 12h", func(text string) (err error) {
		p.request.MaxAge, err = parseAge(text)
		return err
	})
	return cmd
}

func requireForm(cmd *cobra.Command, holds bool) error {
	if !holds {
		return errors.New("the form is " + cmd.Use)
	}
	return nil
}

// checkSubcommand refuses any argument of "cache" itself, which can only be a misspelt subcommand.
func checkSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var names []string
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			names = append(names, sub.Name())
		}
	}
	return fmt.Errorf("%q is not a cache command, which are %s%s", args[0], strings.Join(names, ", "), typo.Hint(args[0], names))
}

// ParseKey checks a key or its beginning, and returns it in lower case.
func ParseKey(text string) (string, error) {
	key := strings.ToLower(text)
	if key == "" || strings.Trim(key, "0123456789abcdef") != "" {
		return "", fmt.Errorf("%.80q is not a key, or the beginning of one", text)
	}
	return key, nil
}

// ParseTier returns the one of tiers that has a name.
func ParseTier(name string, tiers []cache.Tier) (cache.Tier, error) {
	for _, tier := range tiers {
		if tier.String() == name {
			return tier, nil
		}
	}
	return 0, fmt.Errorf("the tiers are %s, and not %.40q", strings.Join(tierNames(tiers), ", "), name)
}

func tierNames(tiers []cache.Tier) []string {
	names := make([]string, len(tiers))
	for i, tier := range tiers {
		names[i] = tier.String()
	}
	return names
}

// parseAge reads a number of days, as 30d, or what time.ParseDuration reads.
func parseAge(text string) (time.Duration, error) {
	age, err := time.ParseDuration(text)
	if number, inDays := strings.CutSuffix(text, "d"); inDays {
		var days uint64
		days, err = strconv.ParseUint(number, 10, 16)
		age = time.Duration(days) * 24 * time.Hour
	}
	if err != nil || age <= 0 {
		return 0, fmt.Errorf("%q is not an age such as 30d or 12h", text)
	}
	return age, nil
}
