package family

import (
	"cmp"
	"errors"
	"fmt"
)

// Config is all that a model is built from. Package model describes the fields that its own Config has too.
type Config struct {
	Type                                       string
	Vocabulary, Context                        int
	Layers, Hidden, Intermediate               int
	Heads, KVHeads, HeadSize, ValueSize        int
	Window                                     int
	Experts, ActiveExperts, ExpertIntermediate int
	Tied                                       bool

	// LogitCap, unless it is 0, bounds the logits as nn.SoftCap does.
	LogitCap float64
	// BalanceWeight is that of the routers' auxiliary loss, or 0 if the model's loss has none.
	BalanceWeight float64
	// OwnsWindow says that the model decides which layers have a window. Otherwise transformers
	// applies any in the file to its cache alone.
	OwnsWindow bool

	activation  string
	eps, spread float64
	// normOffset is added to each norm's weight.
	normOffset float64
	// padToken is the token whose embedding collects no gradient, if there is one. It may count from the end.
	padToken                  *int
	qkvBias, outBias, mlpBias bool
	// headNorms says that each head of the query and the key is normalised.
	headNorms bool
	// scale multiplies attention's scores, and scoreCap bounds them. For either, 0 is the usual.
	scale, scoreCap float64
	// sliding says which layers have the Window, and repeats if there are more. If it is empty, all have.
	sliding []bool
	// rope is nil for a model with learned positions. slidingRope, if there is one, is for the sliding layers.
	rope, slidingRope *ropeSettings
	// The dropouts' probabilities.
	dropEmbedding, dropAttention, dropResidual float64

	mixture  mixtureSettings
	gpt2     gpt2Settings
	gptOSS   gptOSSSettings
	deepSeek deepSeekSettings
}

// The limits on a model's sizes.
const (
	maxLayers    = 1024
	maxModelSize = 1 << 24
	maxHeadSize  = 1 << 12
	maxExperts   = 1 << 12
)

// An unsupportedSetting is valid, and is not followed.
type unsupportedSetting struct{ error }

func (unsupportedSetting) Unwrap() error { return errors.ErrUnsupported }

func notSupported(format string, args ...any) error {
	return unsupportedSetting{fmt.Errorf(format, args...)}
}

// A size must be from 1 to its limit.
type size struct {
	what     string
	n, limit int
}

func checkSizes(sizes ...size) error {
	for _, s := range sizes {
		if s.n < 1 || s.n > s.limit {
			return fmt.Errorf("%s must be from 1 to %d, not %d", s.what, s.limit, s.n)
		}
	}
	return nil
}

// Check refuses a configuration from which no model can be built. A user may have changed its sizes since it was read.
func (c *Config) Check() error {
	err := checkSizes(
		size{what: "the size of the vocabulary", n: c.Vocabulary, limit: maxModelSize},
		size{what: "the number of positions", n: c.Context, limit: maxModelSize},
		size{what: "the number of layers", n: c.Layers, limit: maxLayers},
		size{what: "the hidden size", n: c.Hidden, limit: maxModelSize},
		size{what: "the intermediate size", n: c.Intermediate, limit: maxModelSize},
		size{what: "the number of heads", n: c.Heads, limit: maxHeadSize},
		size{what: "the number of key-value heads", n: c.KVHeads, limit: maxHeadSize},
		size{what: "the size of a head", n: c.HeadSize, limit: maxHeadSize},
	)
	switch {
	case err != nil:
		return err
	case c.Heads%c.KVHeads != 0:
		return fmt.Errorf("%d heads cannot share %d key-value heads", c.Heads, c.KVHeads)
	case c.Window < 0 || c.eps < 0 || c.spread < 0:
		return errors.New("the sliding window, the norms' epsilon and initializer_range cannot be negative")
	case min(c.dropEmbedding, c.dropAttention, c.dropResidual) < 0 || max(c.dropEmbedding, c.dropAttention, c.dropResidual) > 1:
		return errors.New("a dropout's probability must be from 0 to 1")
	case activations[c.activation] == nil:
		return notSupported("the activation %q is not supported", c.activation)
	case c.ValueSize != 0 && c.deepSeek.latentSize == 0:
		return fmt.Errorf("a %s model's values have the size of its keys, so its ValueSize must be 0", c.Type)
	}
	if check := families[c.Type].check; check != nil {
		err = check(c)
	}
	return cmp.Or(err, c.checkMixture(), c.checkRope(c.rope), c.checkRope(c.slidingRope))
}

// slides reports whether a layer is of the kind that has a window.
func (c *Config) slides(layer int) bool {
	return len(c.sliding) == 0 || c.sliding[layer%len(c.sliding)]
}

// LongAfter is the length past which a model's rotary frequencies change, or 0 if they never do.
func (c *Config) LongAfter() int {
	if c.rope == nil || c.rope.Type != "longrope" {
		return 0
	}
	return int(c.rope.Original)
}
