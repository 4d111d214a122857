package sample_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/tensorrt/engine/internal/sample"
)

func TestPenaltiesAndBiasesChangeTheGreatest(t *testing.T) {
	// The prompt is token 0, and the reply so far 1, 1 and 2.
	logits, tokens := []float32{4, 3.9, 3.5, 2.4, -1}, []int{0, 1, 1, 2}
	banned := map[int]float64{0: math.Inf(-1)}
	for _, c := range []struct {
		settings sample.Settings
		want     int
	}{
		{settings: sample.Settings{PresencePenalty: 2, FrequencyPenalty: 2}, want: 0},
		{settings: sample.Settings{RepetitionPenalty: 2}, want: 3},
		{settings: sample.Settings{RepetitionPenalty: 1.5}, want: 0},
		{settings: sample.Settings{Bias: map[int]float64{4: 5.5}}, want: 4},
		{settings: sample.Settings{Bias: banned, PresencePenalty: 1}, want: 1},
		{settings: sample.Settings{Bias: banned, FrequencyPenalty: 1}, want: 2},
		{settings: sample.Settings{Bias: banned, PresencePenalty: 2}, want: 3},
		{settings: sample.Settings{FrequencyPenalty: -0.1}, want: 1},
	} {
		if got, err := new(sample.Sampler).Next(logits, &c.settings, tokens, 1); got != c.want || err != nil || c.settings.TakesGreatest() {
			t.Errorf("%+v gives %d and %v, want %d", c.settings, got, err, c.want)
		}
	}
}

func TestDrawsOfOneSeedFollowWhatTheFiltersLeave(t *testing.T) {
	probabilities := []float64{0.05, 0.4, 0, 0.1, 0.3, 0.15}
	logits := make([]float32, len(probabilities))
	for i, p := range probabilities {
		logits[i] = float32(math.Log(p))
	}
	const draws = 4000
	for _, c := range []struct {
		settings sample.Settings
		want     []float64
	}{
		{settings: sample.Settings{Temperature: 1}, want: []float64{5, 40, 0, 10, 30, 15}},
		{settings: sample.Settings{Temperature: 0.5}, want: []float64{25, 1600, 0, 100, 900, 225}},
		{settings: sample.Settings{Temperature: math.Inf(1)}, want: []float64{1, 1, 0, 1, 1, 1}},
		{settings: sample.Settings{Temperature: 1, TopK: 3}, want: []float64{0, 40, 0, 0, 30, 15}},
		{settings: sample.Settings{Temperature: 1, TopP: 0.75}, want: []float64{0, 40, 0, 0, 30, 15}},
		{settings: sample.Settings{Temperature: 1, TopK: 3, TopP: 0.75}, want: []float64{0, 40, 0, 0, 30, 0}},
		{settings: sample.Settings{Temperature: 1, TopP: 1e-40}, want: []float64{0, 1, 0, 0, 0, 0}},
		{settings: sample.Settings{Temperature: 1, MinP: 0.2}, want: []float64{0, 40, 0, 10, 30, 15}},
		{settings: sample.Settings{Temperature: 1, TopK: 5, MinP: 0.5}, want: []float64{0, 40, 0, 0, 30, 0}},
	} {
		var sampler sample.Sampler
		counts, tokens, total := make([]float64, len(logits)), make([]int, draws), 0.0
		for position := range draws {
			id, _ := sampler.Next(logits, &c.settings, tokens[:position], 0)
			counts[id]++
		}
		for _, weight := range c.want {
			total += weight
		}
		for id, weight := range c.want {
			if p := weight / total; math.Abs(counts[id]-draws*p) > 4*math.Sqrt(draws*p*(1-p)) {
				t.Errorf("with %+v, token %d came %v times, at a probability of %.3f", c.settings, id, counts[id], p)
			}
		}
	}
}

func TestTopIsTheStartOfAStableSort(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	scores, order := make([]float32, 200), make([]int, 200)
	for id := range scores {
		scores[id], order[id] = float32(random.IntN(40)), id
	}
	slices.SortStableFunc(order, func(a, b int) int { return int(scores[b] - scores[a]) })
	for _, k := range []int{0, 1, 7, 120, 500} {
		if got := new(sample.Sampler).Top(scores, k); !slices.Equal(got, order[:min(k, len(order))]) {
			t.Errorf("the top %d are %v", k, got)
		}
	}
}

func TestLogitsThatGiveNoDistributionAreAnError(t *testing.T) {
	infinity := float32(math.Inf(1))
	for _, logits := range [][]float32{{1, infinity - infinity}, {infinity, 0}, {-infinity, -infinity}} {
		if _, err := new(sample.Sampler).Next(logits, &sample.Settings{Temperature: 1}, nil, 0); !errors.Is(err, sample.ErrNotFinite) {
			t.Errorf("%v gives %v", logits, err)
		}
	}
}
