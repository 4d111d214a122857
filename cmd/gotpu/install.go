package main

import (
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gotpu/gotpu/interp"
	"github.com/gotpu/gotpu/kernel"
)

type installFlags struct {
	sysPrefix bool
	prefix    string
}

func installCommand() *cobra.Command {
	var flags installFlags
	cmd := &cobra.Command{
		Use:   "install [--user | --sys-prefix | --prefix DIR]",
		Short: `Register the Jupyter kernel "gotpu"`,
		Long: `It registers this program for the current user, where every Jupyter of theirs
finds it. If the program is in Go's build cache or the temporary folder, as
with go run, it registers a copy.`,
		Annotations: map[string]string{variablesKey: `
  JUPYTER_DATA_DIR   Jupyter's folder for this user`},
		DisableFlagsInUseLine: true,
		Args:                  noArguments,
		RunE:                  func(*cobra.Command, []string) error { return outcome(0, flags.install()) },
	}
	cmd.Flags().Bool("user", false, "register it for this user, which is the default")
	cmd.Flags().BoolVar(&flags.sysPrefix, "sys-prefix", false, "register it in the active virtual or conda environment")
	cmd.Flags().StringVar(&flags.prefix, "prefix", "", "register it under `DIR`, such as /usr/local")
	cmd.MarkFlagsMutuallyExclusive("user", "sys-prefix", "prefix")
	cobra.CheckErr(cmd.MarkFlagDirname("prefix"))
	return cmd
}

func (f *installFlags) install() error {
	prefix := f.prefix
	if f.sysPrefix {
		environment, err := kernel.ActiveEnvironment()
		if err != nil {
			return err
		}
		prefix = environment
	}
	dir, err := kernel.Install(prefix)
	if err != nil {
		return err
	}
	fmt.Printf("Installed the kernel \"Go (gotpu)\" in %s\n", dir)
	return nil
}

func kernelCommand() *cobra.Command {
	var connectionFile string
	cmd := &cobra.Command{
		Use:   "kernel [flags] -f FILE",
		Short: "Serve as the kernel that Jupyter starts",
		Long:  "Jupyter runs this by itself, once gotpu install has registered it.",
		// Arguments are no mistake: some launchers add the notebook's name.
		Args: func(cmd *cobra.Command, _ []string) error {
			if connectionFile == "" {
				return wrongForm(cmd)
			}
			return nil
		},
		RunE: action(func(cmd *cobra.Command, _ []string) (int, error) {
			options := interp.Options{Settings: chosenSettings(cmd)}
			return inSession(options, func(s *interp.Session) (int, error) { return 0, kernel.Serve(s, connectionFile) })
		}),
	}
	// Some launchers write -f as --f.
	cmd.Flags().SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		if name == "f" {
			name = "connection-file"
		}
		return pflag.NormalizedName(name)
	})
	cmd.Flags().StringVarP(&connectionFile, "connection-file", "f", "", "the `FILE` in which Jupyter gives the ports and the key")
	completeFiles(cmd, "connection-file")
	addSettings(cmd)
	return cmd
}
