package model

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gotpu/gotpu/tensorrt/checkpoint"
	"github.com/gotpu/gotpu/tensorrt/model/internal/bert"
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
		base, err := baseOf(net)
		if err != nil {
			return err
		}
		config, tensors, err := peft.Files(net, base)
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
func baseOf(net any) (base peft.Base, err error) {
	var source *hub.Source
	switch m := net.(type) {
	case *LanguageModel:
		m.need("SaveAdapter")
		source, base.Task = m.source, "CAUSAL_LM"
	case *Encoder:
		m.need("SaveAdapter")
		source = m.source
		base.Task, err = m.adapterTask()
	}
	if source == nil || err != nil {
		return base, err
	}
	base.Name = source.Name
	if _, err := os.Stat(source.Name); err != nil {
		base.Name, base.Revision, _ = strings.Cut(source.Name, "@")
	}
	return base, nil
}

// adapterTask returns PEFT's task_type. For a task of classifying, PEFT expects the whole head in the adapter.
func (e *Encoder) adapterTask() (string, error) {
	if e.config.Head == bert.NoHead {
		return "FEATURE_EXTRACTION", nil
	}
	saved := nn.LoRAState(e)
	for name := range nn.StateDict(map[string]nn.Module{"pre_classifier": e.PreClassifier, "classifier": e.Classifier}) {
		switch {
		case saved[name] != nil:
		case e.config.Rename(name) == "":
			return "", errors.New(`its head is new, and would be lost; attach with TrainFully: []string{"*classifier"}, or call nn.MergeLoRA and Save`)
		default:
			return "", nil
		}
	}
	if e.config.Head == bert.TokenHead {
		return "TOKEN_CLS", nil
	}
	return "SEQ_CLS", nil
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
