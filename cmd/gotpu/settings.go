package main

import (
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/interp"
)

// settingKey is the annotation that marks a flag as one of a session's settings.
const settingKey = "setting"

// addSettings gives a command a flag for every setting.
func addSettings(cmd *cobra.Command) {
	addSettingsIf(cmd, func(string) bool { return true })
}

// addSettingsIf gives a command a flag for each setting whose name is wanted. The session checks the values.
func addSettingsIf(cmd *cobra.Command, wanted func(name string) bool) {
	for _, setting := range interp.Settings() {
		if !wanted(setting.Name) {
			continue
		}
		cmd.Flags().String(setting.Name, "", setting.Help)
		cobra.CheckErr(cmd.Flags().SetAnnotation(setting.Name, settingKey, nil))
		if i := slices.IndexFunc(dispatch.Settings, func(s dispatch.Setting) bool { return s.Name == setting.Name }); i >= 0 {
			completeWords(cmd, setting.Name, dispatch.Settings[i].Values...)
		}
	}
}

func isSetting(f *pflag.Flag) bool {
	_, marked := f.Annotations[settingKey]
	return marked
}

// chosenSettings returns the settings that the command line gave.
func chosenSettings(cmd *cobra.Command) map[string]string {
	chosen := map[string]string{}
	cmd.Flags().Visit(func(f *pflag.Flag) {
		if isSetting(f) {
			chosen[f.Name] = f.Value.String()
		}
	})
	return chosen
}
