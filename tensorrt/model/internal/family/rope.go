package family

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/gotpu/gotpu/internal/pyjson"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/transformer"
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
	// For longrope, by how much each pair is slowed up to the Original length, and past it.
	Short []float64 `json:"short_factor"`
	Long  []float64 `json:"long_factor"`
}

const usualTheta = 10000

// ropeFile has the settings as transformers 5 writes them, in Parameters, and as earlier versions did.
type ropeFile struct {
	Theta      float64         `json:"rope_theta"`
	Part       float64         `json:"partial_rotary_factor"`
	Original   float64         `json:"original_max_position_embeddings"`
	Scaling    json.RawMessage `json:"rope_scaling"`
	Parameters json.RawMessage `json:"rope_parameters"`

	// allowsPart is set for a family that can turn a part of each head. aliases has its other names for types.
	allowsPart bool
	aliases    map[string]string
}

// isGiven reports whether a setting is there, and is not null.
func isGiven(value json.RawMessage) bool { return len(value) > 0 && string(value) != "null" }

func (c *Config) readRope(text []byte, theta float64) error {
	return c.readRopeOver(text, ropeFile{Theta: theta})
}

// readRopeOver reads the text over a family's defaults, for one set of rotary settings in every layer.
func (c *Config) readRopeOver(text []byte, file ropeFile) error {
	usual := slices.Clone(file.Parameters)
	var keys struct {
		Scaling    map[string]json.RawMessage `json:"rope_scaling"`
		Parameters map[string]json.RawMessage `json:"rope_parameters"`
	}
	if err := cmp.Or(pyjson.Unmarshal(text, &file), pyjson.Unmarshal(text, &keys)); err != nil {
		return err
	}
	given, named := file.Parameters, keys.Parameters
	if len(keys.Scaling) > 0 {
		given, named = file.Scaling, keys.Scaling
	} else if !isGiven(given) {
		given = usual
	}
	if named[fullAttention] != nil || named[slidingAttention] != nil {
		return notSupported("rope_parameters for each type of layer are not supported in a %s model", c.Type)
	}
	r, err := c.newRope(file, given)
	if err != nil {
		return err
	}
	// Many configurations give only the length from before the stretch.
	if r.Type == "yarn" || r.Type == "linear" {
		c.Context = max(c.Context, int(min(r.Factor*r.Original, maxModelSize)))
	}
	c.rope = r
	return nil
}

// readRopeByLayerType is readRope for a family whose sliding layers have their own settings. A rope_scaling is for the others.
func (c *Config) readRopeByLayerType(text []byte, theta, slidingTheta float64) error {
	file := ropeFile{Theta: theta}
	var nested struct {
		Parameters map[string]json.RawMessage `json:"rope_parameters"`
	}
	if err := cmp.Or(pyjson.Unmarshal(text, &file), pyjson.Unmarshal(text, &nested)); err != nil {
		return err
	}
	if nested.Parameters["rope_type"] != nil {
		return fmt.Errorf("a %s model's rope_parameters must be given under %s and %s", c.Type, fullAttention, slidingAttention)
	}
	// transformers begins with a rope_type, which a scaling's older name for that does not replace.
	full := nested.Parameters[fullAttention]
	if !isGiven(full) {
		full = []byte(`{"rope_type": "default"}`)
	}
	var fullErr, slidingErr error
	c.rope, fullErr = c.newRope(ropeFile{Theta: file.Theta, Part: file.Part}, full, file.Scaling)
	c.slidingRope, slidingErr = c.newRope(ropeFile{Theta: slidingTheta, Part: file.Part}, nested.Parameters[slidingAttention])
	if err := cmp.Or(fullErr, slidingErr); err != nil {
		return err
	}
	if c.rope.Type == "longrope" || c.slidingRope.Type == "longrope" {
		return notSupported("the rope_type longrope is not supported for one type of layer")
	}
	// transformers looks for this setting beside the types of layer, and not under them.
	c.rope.Truncate, c.slidingRope.Truncate = true, true
	return nil
}

// newRope reads some objects, each over those before it, and fills in from the file what they leave out.
func (c *Config) newRope(file ropeFile, objects ...json.RawMessage) (*ropeSettings, error) {
	r := &ropeSettings{Truncate: true}
	for _, object := range objects {
		if !isGiven(object) {
			continue
		}
		if err := pyjson.Unmarshal(object, r); err != nil {
			return nil, err
		}
	}
	r.Type = cmp.Or(r.Type, r.OldType, "default")
	r.Type = cmp.Or(file.aliases[r.Type], r.Type)
	r.Theta, r.Part = cmp.Or(r.Theta, file.Theta), cmp.Or(r.Part, file.Part, 1)
	r.Original = cmp.Or(file.Original, r.Original, float64(c.Context))
	if r.Type == "yarn" || r.Type == "longrope" {
		r.Factor = cmp.Or(r.Factor, float64(c.Context)/r.Original)
	}
	if r.Part != 1 && !file.allowsPart {
		return nil, notSupported("partial_rotary_factor is not supported in a %s model, for which transformers turns whole heads", c.Type)
	}
	return r, nil
}

// rotarySize counts the features of a head that turn.
func (c *Config) rotarySize(r *ropeSettings) int {
	return int(float64(cmp.Or(c.deepSeek.rotarySize, c.HeadSize)) * r.Part)
}

// checkRope takes nil too.
func (c *Config) checkRope(r *ropeSettings) error {
	if r == nil {
		return nil
	}
	switch r.Type {
	case "default", "dynamic":
	case "linear", "yarn", "llama3", "longrope":
		if r.Factor <= 0 || r.Original <= 1 || r.Original > maxModelSize || min(r.BetaFast, r.BetaSlow) < 0 {
			return fmt.Errorf("the rope_type %s needs a factor, and numbers above 0", r.Type)
		}
	default:
		return notSupported("the rope_type %q is not supported, as default, linear, dynamic, yarn, llama3 and longrope are", r.Type)
	}
	switch size := c.rotarySize(r); {
	case r.Part < 0 || r.Part > 1:
		return fmt.Errorf("partial_rotary_factor must be from 0 to 1, not %v", r.Part)
	case size < 2 || size%2 != 0:
		return fmt.Errorf("rotary positions need heads of an even size, not %d", size)
	case r.Type == "llama3" && (r.Low <= 0 || r.High < r.Low):
		return errors.New("the rope_type llama3 needs a low_freq_factor, and a high_freq_factor that is no less")
	case r.Type == "longrope" && (len(r.Short) != size/2 || len(r.Long) != size/2 || min(slices.Min(r.Short), slices.Min(r.Long)) <= 0):
		return fmt.Errorf("the rope_type longrope needs a short_factor and a long_factor, each of %d numbers above 0", size/2)
	case r.Theta <= 1:
		return fmt.Errorf("rope_theta must be more than 1, not %v", r.Theta)
	}
	return nil
}

// frequencies returns the angle by which each pair of features turns from one position to the next. The type
// dynamic is the default up to the model's context, which is as far as it is run. Only longrope reads slowing.
func (r ropeSettings) frequencies(size int, slowing []float64) *tensor.Tensor {
	var angles []float32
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
		case "longrope":
			slower = slowing[i]
		default:
			slower = 1
		}
		angles = append(angles, float32(angle*kept+angle/slower*(1-kept)))
	}
	return tensor.From(angles)
}

// factor multiplies the features that turn.
func (r ropeSettings) factor() float64 {
	switch {
	case r.Type != "yarn" && r.Type != "longrope":
		return 1
	case r.Attention != 0:
		return r.Attention
	case r.Type == "longrope":
		return math.Sqrt(1 + math.Log(max(r.Factor, 1))/math.Log(r.Original))
	case r.MScale != 0 && r.MScaleAllDim != 0:
		return r.sharpening(r.MScale) / r.sharpening(r.MScaleAllDim)
	}
	return r.sharpening(1)
}

// sharpening is what yarn calls mscale. It makes up for attention's spreading over more positions.
func (r ropeSettings) sharpening(by float64) float64 { return 1 + 0.1*by*math.Log(max(r.Factor, 1)) }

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

// rotary returns the positions for the builder's layer, which the layers with the same settings share.
func (b builder) rotary() *transformer.Rotary {
	r := b.rope
	if b.slidingRope != nil && b.slides(b.layer) {
		r = b.slidingRope
	}
	if made := b.shared.rotaries[r]; made != nil {
		return made
	}
	size := b.rotarySize(r)
	made := &transformer.Rotary{Frequencies: b.weights.Own(r.frequencies(size, r.Short)), Factor: r.factor()}
	if r.Type == "longrope" {
		made.Long, made.LongAfter = b.weights.Own(r.frequencies(size, r.Long)), b.LongAfter()
	}
	b.shared.rotaries[r] = made
	return made
}
