package model

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gotpu/gotpu/tensorrt/checkpoint"
	"github.com/gotpu/gotpu/tensorrt/model/internal/folder"
	"github.com/gotpu/gotpu/tensorrt/model/internal/hub"
	"github.com/gotpu/gotpu/tensorrt/model/internal/peft"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// SaveAdapter writes what [nn.AttachLoRA] has added to any model, as PEFT does: adapter_config.json and
// adapter_model.safetensors in a folder. If it fails, the files that were there stay.
func SaveAdapter(path string, net any) error {
	err := scoped(func() error {
		config, tensors, err := peft.Files(net, baseOf(net))
		if err != nil {
			return err
		}
		saveWeights := func() error { return checkpoint.Save(filepath.Join(path, peft.WeightsName), tensors) }
		return folder.Replace(path, folder.Files{peft.ConfigName: config}, saveWeights)
	})
	if err != nil {
		return fmt.Errorf("cannot save the adapter to %s: %w", path, err)
	}
	return nil
}

// scoped runs f in a tensor.Scope, and returns an op's failure as it does f's own.
func scoped(f func() error) (err error) {
	failed := tensor.Try(func() { tensor.Scope(func() { err = f() }) })
	return cmp.Or(failed, err)
}

// baseOf says where a model came from, so that PEFT's AutoPeftModel can find it.
func baseOf(net any) (base peft.Base) {
	var source *hub.Source
	if m, isLanguageModel := net.(*LanguageModel); isLanguageModel {
		source, base.Task = m.source, "CAUSAL_LM"
	}
	if source == nil {
		return base
	}
	base.Name = source.Name
	if _, err := os.Stat(source.Name); err != nil {
		base.Name, base.Revision, _ = strings.Cut(source.Name, "@")
	}
	return base
}

// LoadAdapter attaches a LoRA adapter that PEFT or [SaveAdapter] has saved, as [nn.AttachLoRA] does. The source
// is a folder, or a name on the Hugging Face Hub. The adapter can be trained further, and its dropout is off
// until [nn.Train]. If it does not fit the model, or has a setting that is not supported, the model stays as it was.
func LoadAdapter(source string, net any) error {
	files, err := hub.Open(source)
	if err != nil {
		return err
	}
	path, err := fetchFile(files, peft.ConfigName)
	if err != nil {
		return err
	}
	var config *peft.Config
	err = parseFile(path, maxConfigBytes, func(text []byte) (err error) {
		config, err = peft.ParseConfig(text)
		return err
	})
	if err != nil {
		return err
	}
	path, err = fetchFile(files, peft.WeightsName)
	if hub.IsAbsent(err) {
		return fmt.Errorf("%w; weights are read only from safetensors, and never unpickled", err)
	} else if err != nil {
		return err
	}
	weights, err := checkpoint.Open(path)
	if err != nil {
		return err
	}
	defer weights.Close()
	if err := scoped(func() error { return attachAdapter(net, config, weights) }); err != nil {
		return fmt.Errorf("cannot load the adapter %s: %w", source, err)
	}
	return nil
}

func attachAdapter(net any, config *peft.Config, weights *checkpoint.File) error {
	options, err := config.Options(net, weights)
	if err != nil {
		return err
	}
	nn.AttachLoRA(net, options)
	for _, adapter := range nn.NamedLoRAs(net) {
		nn.Eval(adapter)
	}
	return nil
}
