package loops

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

// foldLetters takes a letter for each launch, whose program has four ops at a place of its own. It returns
// the launches that are kept, with each loop as its rounds and then its kinds, as 5(ab×4 abc×1).
func foldLetters(launches string) string {
	order, programs := make([]int32, len(launches)), make([]Program, 26)
	for i, letter := range launches {
		order[i] = letter - 'a'
		programs[order[i]].Calls = map[int]int{int(letter): 4}
		programs[order[i]].Launches++
	}
	kept, found := Fold(order, programs)
	var letters strings.Builder
	for _, launch := range kept {
		letters.WriteByte(launches[launch])
	}
	return spell(letters.String(), found, 0, len(kept))
}

func spell(letters string, found []Loop, start, end int) (text string) {
	for _, l := range found {
		var kinds []string
		for _, kind := range l.Kinds {
			kinds = append(kinds, fmt.Sprintf("%s×%d", spell(letters, kind.Loops, kind.Start, kind.End), kind.Count))
		}
		text += fmt.Sprintf("%s%d(%s)", letters[start:l.Start()], l.Rounds, strings.Join(kinds, " "))
		start = l.End()
	}
	return text + letters[start:end]
}

func TestLoopsAreFound(t *testing.T) {
	repeat := strings.Repeat
	for launches, want := range map[string]string{
		"":                                 "",
		"abcdef":                           "abcdef",
		"x" + repeat("abc", 5) + "y":       "x5(abc×5)y",
		repeat("abc", 4) + repeat("de", 6): "4(abc×4)6(de×6)",
		repeat("abc", 5) + "vz":            "5(abc×5)vz",
		repeat("abcabcabcv", 2) + "abc":    "7(abc×5 abcv×2)",
		"xyz" + repeat("ab", 3) + "w":      "xyz3(ab×3)w",
	} {
		if got := foldLetters(launches); got != want {
			t.Errorf("%s folds to %s, want %s", launches, got, want)
		}
	}
}

func TestEveryProgramIsKeptInOrder(t *testing.T) {
	for seed := range uint64(200) {
		r := rand.New(rand.NewPCG(seed, 0))
		var order []int32
		programs := make([]Program, 12)
		for i := range programs {
			programs[i].Calls = map[int]int{r.IntN(16): 1 + r.IntN(4), r.IntN(16): 1}
		}
		for range 1 + r.IntN(6) {
			body := r.Perm(len(programs))[:1+r.IntN(5)]
			for range 1 + r.IntN(30) {
				for _, program := range body[r.IntN(8)/7:] {
					order = append(order, int32(program))
					programs[program].Launches++
				}
			}
		}
		kept, _ := Fold(order, programs)
		seen := make([]bool, len(programs))
		for i, launch := range kept {
			seen[order[launch]] = true
			if i > 0 && launch <= kept[i-1] {
				t.Fatalf("seed %d: the launches %v are out of order", seed, kept)
			}
		}
		for program, p := range programs {
			if seen[program] != (p.Launches > 0) {
				t.Errorf("seed %d: program %d has %d launches, and is kept: %v", seed, program, p.Launches, seen[program])
			}
		}
	}
}
