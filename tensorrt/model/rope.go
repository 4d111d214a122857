package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"

	"github.com/gotpu/gotpu/internal/pyjson"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// ropeSettings describe rotary position embeddings (Su et al., 2021), and how they are
// stretched over more positions than the model was first trained on.
type ropeSettings struct {
	Type     string  `json:"rope_type"`
	OldType  string  `json:"type"`
	Theta    float64 `json:"rope_theta"`
	Part     float64 `json:"partial_rotary_factor"`
	Factor   float64 `json:"factor"`
	Original float64 `json:"original_max_position_embeddings"`
	// For llama3.
	Low  float64 `json:"low_freq_factor"`
	High float64 `json:"high_freq_factor"`
	// For yarn.
	Attention    float64      `json:"attention_factor"`
	BetaFast     float64      `json:"beta_fast"`
	BetaSlow     float64      `json:"beta_slow"`
	MScale       float64      `json:"mscale"`
	MScaleAllDim float64      `json:"mscale_all_dim"`
	Truncate     pyjson.Truth `json:"truncate"`
}

// readRope takes them as transformers 5 writes them, and as earlier versions did.
func (c *Config) readRope(text []byte) error {
	var file struct {
		Theta    float64 `json:"rope_theta"`
		Part     float64 `json:"partial_rotary_factor"`
		Original float64 `json:"original_max_position_embeddings"`

		Scaling    ropeSettings `json:"rope_scaling"`
		Parameters ropeSettings `json:"rope_parameters"`
	}
	var given struct {
		Scaling    map[string]json.RawMessage `json:"rope_scaling"`
		Parameters map[string]json.RawMessage `json:"rope_parameters"`
	}
	file.Scaling.Truncate, file.Parameters.Truncate = true, true
	if err := cmp.Or(pyjson.Unmarshal(text, &file), pyjson.Unmarshal(text, &given)); err != nil {
		return err
	}
	r, keys := file.Parameters, given.Parameters
	if len(given.Scaling) > 0 {
		r, keys = file.Scaling, given.Scaling
	}
	if keys["full_attention"] != nil || keys["sliding_attention"] != nil {
		return errors.New("rope_parameters for each type of layer are not supported")
	}
	r.Type, r.Theta = cmp.Or(r.Type, r.OldType, "default"), cmp.Or(r.Theta, file.Theta, 10000)
	r.Part, r.Original = cmp.Or(r.Part, file.Part, 1), cmp.Or(file.Original, r.Original, float64(c.Context))
	if r.Type == "yarn" {
		r.Factor = cmp.Or(r.Factor, float64(c.Context)/r.Original)
	}
	// Many configurations give only the length from before the stretch.
	if r.Type == "yarn" || r.Type == "linear" {
		c.Context = max(c.Context, int(min(r.Factor*r.Original, maxModelSize)))
	}
	c.rope = r
	return nil
}

func (r ropeSettings) check() error {
	switch r.Type {
	case "default", "dynamic":
	case "linear", "yarn", "llama3":
		if r.Factor <= 0 || r.Original <= 0 || min(r.BetaFast, r.BetaSlow) < 0 {
			return fmt.Errorf("the rope_type %s needs a factor, and numbers above 0", r.Type)
		}
	default:
		return fmt.Errorf("the rope_type %q is not supported, as default, linear, dynamic, yarn and llama3 are", r.Type)
	}
	switch {
	case r.Type == "llama3" && (r.Low <= 0 || r.High < r.Low):
		return errors.New("the rope_type llama3 needs a low_freq_factor, and a high_freq_factor that is no less")
	case r.Part != 1:
		return errors.New("partial_rotary_factor is not supported")
	case r.Theta <= 1:
		return fmt.Errorf("rope_theta must be more than 1, not %v", r.Theta)
	}
	return nil
}

// frequencies returns the angle by which each pair of a head's features turns from one position
// to the next, and the factor on the result. The type dynamic is the default up to the model's
// context, which is as far as it is run.
func (r ropeSettings) frequencies(size int) (angles []float32, factor float64) {
	for i := range size / 2 {
		angle := math.Pow(r.Theta, -2*float64(i)/float64(size))
		// kept is the share of the angle that is not slowed.
		kept, slower := 0.0, r.Factor
		switch turns := r.Original * angle / (2 * math.Pi); r.Type {
		case "linear":
		case "llama3":
			if turns > r.Low {
				kept = min((turns-r.Low)/(r.High-r.Low), 1)
			}
		case "yarn":
			kept = r.yarnShare(i, size)
		default:
			slower = 1
		}
		angles = append(angles, float32(angle*kept+angle/slower*(1-kept)))
	}
	if r.Type != "yarn" {
		return angles, 1
	}
	sharpen := func(by float64) float64 { return 1 + 0.1*by*math.Log(max(r.Factor, 1)) }
	if r.MScale != 0 && r.MScaleAllDim != 0 {
		return angles, cmp.Or(r.Attention, sharpen(r.MScale)/sharpen(r.MScaleAllDim))
	}
	return angles, cmp.Or(r.Attention, sharpen(1))
}

// yarnShare falls from 1 to 0 between the pairs that make BetaFast and BetaSlow turns in the original context.
func (r ropeSettings) yarnShare(pair, size int) float64 {
	making := func(turns float64) float64 {
		return float64(size) * math.Log(r.Original/(turns*2*math.Pi)) / (2 * math.Log(r.Theta))
	}
	first, last := making(cmp.Or(r.BetaFast, 32)), making(cmp.Or(r.BetaSlow, 1))
	if r.Truncate {
		first, last = math.Floor(first), math.Ceil(last)
	}
	first, last = max(first, 0), min(last, float64(size-1))
	return 1 - min(max((float64(pair)-first)/cmp.Or(last-first, 0.001), 0), 1)
}

// rotary turns queries and keys by their positions.
type rotary struct {
	// angles has each frequency twice, since a pair is a feature from each half of a head.
	angles *tensor.Tensor
	factor float64
}

func newRotary(c *Config) *rotary {
	angles, factor := c.rope.frequencies(c.HeadSize)
	return &rotary{tensor.From(append(angles, angles...)), factor}
}

// A rotation is the cosines and sines for some positions, as [batch or 1, 1, length, size].
type rotation struct{ cos, sin *tensor.Tensor }

func (r *rotary) at(positions *tensor.Tensor, dtype tensor.DType) rotation {
	// The angles are no part of the model's state, so that a cast spares them. A move has to be followed here.
	if device := positions.Device(); device != r.angles.Device() {
		nn.To(r, device)
	}
	angles := chain(positions.Cast(tensor.Float32)).op("reshape", []int{-1, 1, positions.Size(-1), 1}).op("mul.Tensor", r.angles).end()
	defer angles.Free()
	finish := func(t *tensor.Tensor) *tensor.Tensor {
		if r.factor != 1 {
			t = chain(t).op("mul.Tensor", r.factor).end()
		}
		return chain(t).cast(dtype).end()
	}
	return rotation{finish(angles.Cos()), finish(angles.Sin())}
}

func (r rotation) free() { freeEach(r.cos, r.sin) }

// turn uses up x, which is [batch, heads, length, size].
func (r rotation) turn(x *tensor.Tensor) *tensor.Tensor {
	half := x.Size(-1) / 2
	first, second := x.Narrow(-1, 0, half), chain(x.Narrow(-1, half, half)).op("neg").end()
	across := chain(tensor.Cat(-1, second, first))
	freeEach(first, second)
	across = across.op("mul.Tensor", r.sin)
	return chain(x).op("mul.Tensor", r.cos).with("add.Tensor", across).end()
}
