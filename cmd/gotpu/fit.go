package main

import (
	"cmp"
	"os"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gotpu/gotpu/internal/recipe"
	"github.com/gotpu/gotpu/profiler/fit"
)

// narrowRecipe makes the script one indented paragraph, and halves its own indents to fit a terminal.
var narrowRecipe = strings.NewReplacer("\n\n", "\n  ", "\n", "\n  ", "    ", "  ")

type fitFlags struct {
	question fit.Question
	asJSON   bool
	reports  []string
}

func fitCommand() *cobra.Command {
	var flags fitFlags
	cmd := &cobra.Command{
		Use:   "fit MODEL",
		Short: "Say whether a model fits a chip or a slice, and how to make it fit",
		Long: `MODEL is a .pt2 file from torch.export, a config.json or its folder, or a name
on the Hugging Face Hub, of which only the configuration is fetched. It is run
on the dry backend, which has shapes and no values, so all figures are modelled.
MODEL may also be a PyTorch script, whose own arguments go after --.

If it does not fit, the quickest plans that do are printed, each as a command.
--chip also takes a slice's name, such as v6e-8.

A configuration may be of any language model that package model builds. Export
any other model, as this script does:

  ` + narrowRecipe.Replace(strings.TrimSpace(recipe.Text)),
		Example: `  gotpu fit Qwen/Qwen3-8B --chip v6e-4 --batch 64 --seq 1024
  gotpu fit Qwen/Qwen3-8B --train --chip v6e-8 --batch 4 --seq 8192
  gotpu fit config.json --train --chip v5p --mesh fsdp=16,tp=4 --save q,k,v
  gotpu fit Qwen/Qwen3-8B --train --xla --topology v5e:2x4
  gotpu fit model.pt2 --shapes 1x37,1x52,1x180`,
		Args:              fitArguments,
		ValidArgsFunction: offerFiles,
		RunE: func(cmd *cobra.Command, args []string) error {
			if isPython(args[0]) {
				return outcome(0, flags.answerScript(cmd, args))
			}
			return outcome(0, flags.answer(cmd, args[0]))
		},
	}
	for name, words := range fit.AddFlags(cmd.Flags(), &flags.question) {
		completeWords(cmd, name, words...)
	}
	cmd.Flags().BoolVar(&flags.asJSON, "json", false, jsonUsage)
	addReportFlag(cmd, &flags.reports)
	addSettingsIf(cmd, func(name string) bool { return slices.Contains(fit.SettingNames, name) })
	return cmd
}

func (f *fitFlags) answer(cmd *cobra.Command, model string) error {
	reports, err := reportPaths(f.reports, model)
	if err != nil {
		return err
	}
	defer debug.SetGCPercent(debug.SetGCPercent(fit.GCPercent))
	question := f.question
	question.Model = model
	question.Settings = chosenSettings(cmd)
	question.Capture = len(reports) > 0
	report, capture, err := fit.Answer(question)
	if err != nil {
		return err
	}
	err = printReport(report, f.asJSON)
	return cmp.Or(err, writeReports(reports, capture, os.Stderr))
}
