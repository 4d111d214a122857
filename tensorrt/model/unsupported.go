package model

// A model that cannot be loaded is refused by its config.json alone, and the error says what would run it.

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/pyjson"
	"github.com/gotpu/gotpu/tensorrt/model/internal/bert"
)

// An unsupportedError is about a model that transformers may run, and LoadLanguageModel does not.
type unsupportedError struct {
	error
	purpose modelPurpose
}

func (*unsupportedError) Unwrap() error { return errors.ErrUnsupported }

// modelPurpose has the parts of config.json that tell what a model takes and gives.
type modelPurpose struct {
	Type           string       `json:"model_type"`
	Architectures  []string     `json:"architectures"`
	EncoderDecoder pyjson.Truth `json:"is_encoder_decoder"`
	TakesAudio     pyjson.Truth `json:"num_mel_bins"`
}

func readPurpose(text []byte) (p modelPurpose) {
	_ = pyjson.Unmarshal(text, &p) // whatever it cannot read only makes the remedy less exact
	return p
}

func unsupported(text []byte, cause error) error {
	return &unsupportedError{error: cause, purpose: readPurpose(text)}
}

// otherHeads are the ends of transformers' classes that take tokens, and do not predict the next.
var otherHeads = []string{"ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering", "ForMaskedLM"}

// checkHead refuses a model of a known family whose output layer is for something else.
func (c *Config) checkHead() error {
	p := readPurpose([]byte(c.text))
	if slices.Contains(otherHeads, p.head()) {
		return &unsupportedError{error: fmt.Errorf("it is a %s, which does not predict the next token", p.Architectures[0]), purpose: p}
	}
	return nil
}

// head returns the end of the name of the Auto class that loads a model of text, or "" if that is not known.
func (p modelPurpose) head() string {
	if len(p.Architectures) == 0 {
		return "ForCausalLM"
	}
	class := p.Architectures[0]
	switch other := slices.IndexFunc(otherHeads, func(head string) bool { return strings.HasSuffix(class, head) }); {
	case bool(p.TakesAudio):
	case other >= 0:
		return otherHeads[other]
	case strings.HasSuffix(class, "ForCausalLM") || strings.HasSuffix(class, "LMHeadModel"):
		return "ForCausalLM"
	case bool(p.EncoderDecoder) && (strings.HasSuffix(class, "ForConditionalGeneration") || strings.HasSuffix(class, "MTModel")):
		return "ForSeq2SeqLM"
	}
	return ""
}

const exportCommand = `python - <<'EOF'
import torch, transformers
model = transformers.AutoModel%s.from_pretrained(%s).eval()
model.config.use_cache = False
inputs = {name: torch.ones(2, 16, dtype=torch.long) for name in [%s]}
free = {name: {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC} for name in inputs}
torch.export.save(torch.export.export(model, (), inputs, dynamic_shapes=free), "model.pt2")
EOF`

// withRemedy adds to an [*unsupportedError] what would run the model at a source. It leaves any other as it is.
func withRemedy(err error, source string) error {
	refusal, isRefusal := errors.AsType[*unsupportedError](err)
	if !isRefusal {
		return err
	}
	if isFile(source) {
		source = filepath.Dir(source)
	}
	head, inputs := refusal.purpose.head(), `"input_ids"`
	switch {
	case slices.Contains(bert.Types(), refusal.purpose.Type):
		return fmt.Errorf("%w.\nIt is an encoder, so load it with model.LoadEncoder(%q)", err, source)
	case head == "":
		return fmt.Errorf("%w.\nExport it with torch.export and an example of its inputs, as docs/exported.md shows, and use model.LoadExported", err)
	case head == "ForSeq2SeqLM":
		inputs += `, "decoder_input_ids"`
	}
	command := fmt.Sprintf(exportCommand, head, pretrainedArguments(source), inputs)
	return fmt.Errorf("%w.\nThis command exports it, for model.LoadExported(\"model.pt2\"):\n\n%s", err, command)
}

// pretrainedArguments writes a source as from_pretrained takes it.
func pretrainedArguments(source string) string {
	name, revision, hasRevision := strings.Cut(source, "@")
	if _, err := os.Stat(source); err == nil || !hasRevision {
		return fmt.Sprintf("%q", source)
	}
	return fmt.Sprintf("%q, revision=%q", name, revision)
}
