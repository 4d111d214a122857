package serve

import (
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/gotpu/gotpu/tensorrt/engine"
)

// The specification's limits.
const (
	maxChoices     = 128
	maxStops       = 4
	maxTemperature = 2
	maxPenalty     = 2
	maxBias        = 100
	maxTopLogProbs = 20
)

// An order is what a completion and a chat both ask for.
type order struct {
	// sampling has all of each sequence's request but its prompt, its length and its end tokens.
	sampling engine.Request
	// choices is how many texts follow each prompt.
	choices   int
	stops     []string
	ignoreEnd bool

	stream, streamUsage bool
}

// readOrder takes the defaults of the parameters for drawing tokens from a request.
func readOrder(request *object, defaults engine.Request, vocabulary int) order {
	o := order{
		choices:   request.integer("n", 1, maxChoices, 1),
		stops:     readStops(request),
		ignoreEnd: request.flag("ignore_eos"),
		stream:    request.flag("stream"),
		sampling: engine.Request{
			Temperature:       request.number("temperature", 0, maxTemperature, defaults.Temperature),
			TopP:              request.number("top_p", 0, 1, defaults.TopP),
			TopK:              max(request.integer("top_k", -1, maxInteger, defaults.TopK), 0),
			MinP:              request.number("min_p", 0, 1, defaults.MinP),
			PresencePenalty:   request.number("presence_penalty", -maxPenalty, maxPenalty, 0),
			FrequencyPenalty:  request.number("frequency_penalty", -maxPenalty, maxPenalty, 0),
			RepetitionPenalty: request.number("repetition_penalty", 0.01, 100, defaults.RepetitionPenalty),
			LogitBias:         readBias(request, vocabulary),
			Seed:              readSeed(request),
		},
	}
	if request.has("top_p") {
		// A top_p of 0 keeps one token, and a TopP of 0 all.
		o.sampling.TopP = max(o.sampling.TopP, math.SmallestNonzeroFloat32)
	}
	if given := request.take("stream_options"); given != nil {
		options := request.inner("stream_options", given)
		o.streamUsage = options.flag("include_usage")
		options.refuse([]unsupported{{name: "include_obfuscation", neutral: []string{"false"}}})
		_ = options.finish() // the request has its problem too
		if !o.stream {
			request.reject("stream_options", "is only for a request whose stream is true")
		}
	}
	request.text("user") // which only labels a request
	return o
}

func readSeed(request *object) *uint64 {
	given := request.take("seed")
	if given == nil {
		return nil
	}
	seed, whole := asInteger(given)
	if !whole {
		request.reject("seed", "must be a whole number of 64 bits, not %s", describe(given))
	}
	return new(uint64(seed))
}

// seedOf gives each of a prompt's choices a seed of its own. The first has the request's.
func (o *order) seedOf(choice int) *uint64 {
	const goldenRatio = 0x9e3779b97f4a7c15
	if o.sampling.Seed == nil {
		return nil
	}
	return new(*o.sampling.Seed + uint64(choice)*goldenRatio)
}

func readStops(request *object) (stops []string) {
	given := request.take("stop")
	items, isArray := given.([]any)
	if !isArray && given != nil {
		items = []any{given}
	}
	if len(items) > maxStops {
		request.reject("stop", "has %d texts, and the limit is %d", len(items), maxStops)
		return nil
	}
	for _, item := range items {
		stop, _ := item.(string)
		if stop == "" {
			request.reject("stop", "must be a string or an array of strings, of which none is empty")
		}
		stops = append(stops, stop)
	}
	return stops
}

func readBias(request *object, vocabulary int) map[int]float64 {
	given := request.take("logit_bias")
	if given == nil {
		return nil
	}
	table, bias := request.inner("logit_bias", given), map[int]float64{}
	for _, key := range slices.Sorted(maps.Keys(table.fields)) {
		id, err := strconv.Atoi(key)
		if err != nil || id < 0 || id >= vocabulary || key != strconv.Itoa(id) {
			request.reject("logit_bias", "must have tokens from 0 to %d as its keys, not %.40q", vocabulary-1, key)
			return nil
		}
		bias[id] = table.number(key, -maxBias, maxBias, 0)
	}
	return bias
}
