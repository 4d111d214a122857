package graphlayout

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
)

func TestBoxesAreApartAndEdgesPointDown(t *testing.T) {
	for seed := range uint64(50) {
		r := rand.New(rand.NewPCG(seed, 0))
		boxes, inputs := make([]Box, 1+r.IntN(40)), 0
		for i := range boxes {
			boxes[i] = Box{Width: float64(40 + r.IntN(100)), Height: float64(20 + r.IntN(40)), Inputs: r.Perm(i)[:min(i, r.IntN(3))]}
			inputs += len(boxes[i].Inputs)
		}
		edges, width, height := Place(boxes, Spacing{Gap: 26, Margin: 12})
		if len(edges) != inputs {
			t.Fatalf("seed %d: %d edges for %d inputs", seed, len(edges), inputs)
		}
		for _, e := range edges {
			if boxes[e.From].Y+boxes[e.From].Height >= boxes[e.To].Y {
				t.Fatalf("seed %d: edge %v does not point down", seed, e)
			}
			a, b := boxes[e.From], boxes[e.To]
			from, to := follow(t, Moved(e.Path, 100, 1000))
			if from[0]-100 < a.X || from[0]-100 > a.X+a.Width || from[1]-1000 != a.Y+a.Height ||
				to[0]-100 < b.X || to[0]-100 > b.X+b.Width || to[1]-1000 != b.Y {
				t.Fatalf("seed %d: edge %v does not join %v to %v", seed, e, a, b)
			}
		}
		for i, a := range boxes {
			if a.X < 0 || a.Y < 0 || a.X+a.Width > width || a.Y+a.Height > height {
				t.Fatalf("seed %d: %v is outside %v×%v", seed, a, width, height)
			}
			for _, b := range boxes[:i] {
				if a.X < b.X+b.Width && b.X < a.X+a.Width && a.Y < b.Y+b.Height && b.Y < a.Y+a.Height {
					t.Fatalf("seed %d: %v overlaps %v", seed, a, b)
				}
			}
		}
	}
}

// follow returns where a path begins and ends.
func follow(t *testing.T, path string) (from, to [2]float64) {
	numbers := func(text string) (all []float64) {
		for _, word := range strings.Fields(strings.NewReplacer("M", " ", "c", " ").Replace(text)) {
			n, err := strconv.ParseFloat(word, 64)
			if err != nil {
				t.Fatal(err)
			}
			all = append(all, n)
		}
		return all
	}
	legs := strings.Split(path, "v")
	from = [2]float64(numbers(legs[0]))
	to = from
	for _, leg := range legs[1:] {
		n := numbers(leg)
		to = [2]float64{to[0] + n[5], to[1] + n[0] + n[6]}
	}
	return from, to
}
