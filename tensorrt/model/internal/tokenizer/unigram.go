package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"
)

// unigram is SentencePiece's model (Kudo, 2018). Each token has a log-probability, and
// a word is cut where their sum is greatest, which Viterbi's algorithm finds.
type unigram struct {
	*vocabulary
	scores       []float64
	unknownID    int
	unknownScore float64
	longestToken int
	byteFallback bool
}

// unknownPenalty is how far the score of an unknown character lies below that of the rarest token.
const unknownPenalty = 10

var errNoScores = errors.New("its vocab is not a list of tokens with their scores")

func newUnigram(file *modelFile, v *vocabulary) (model, error) {
	var entries [][2]any
	if json.Unmarshal(file.Vocab, &entries) != nil {
		return nil, errNoScores
	}
	if file.UnknownID == nil {
		return nil, errors.New("a Unigram model with no unk_id is not supported")
	}
	if *file.UnknownID < 0 || *file.UnknownID >= len(entries) {
		return nil, fmt.Errorf("its unk_id is %d, and its vocab has %d tokens", *file.UnknownID, len(entries))
	}
	*v = vocabulary{ids: make(map[string]int, len(entries)), tokens: make(map[int]string, len(entries)), size: len(entries)}
	u := &unigram{vocabulary: v, unknownID: *file.UnknownID, byteFallback: file.ByteFallback}
	for id, entry := range entries {
		token, isText := entry[0].(string)
		score, isNumber := entry[1].(float64)
		if !isText || !isNumber {
			return nil, errNoScores
		}
		v.ids[token], v.tokens[id] = id, token
		u.scores = append(u.scores, score)
	}
	u.unknownScore = slices.Min(u.scores) - unknownPenalty
	var err error
	u.longestToken, err = v.longest()
	return u, err
}

// A cutting is the best way to cut a word up to some byte: its score, and its last token with where that starts.
type cutting struct {
	found     bool
	score     float64
	id, start int
}

// bestCuttings has an entry for each offset in the word. Of two equal ones, the longer last token wins.
func (u *unigram) bestCuttings(word string) []cutting {
	best := make([]cutting, len(word)+1)
	offer := func(start, end, id int, score float64) {
		score += best[start].score
		if !best[end].found || score > best[end].score {
			best[end] = cutting{found: true, score: score, id: id, start: start}
		}
	}
	for start := range word {
		_, size := utf8.DecodeRuneInString(word[start:])
		if _, known := u.ids[word[start:start+size]]; !known {
			offer(start, start+size, u.unknownID, u.unknownScore)
		}
		for end := start + size; end <= min(len(word), start+u.longestToken); end++ {
			if id, known := u.ids[word[start:end]]; known {
				offer(start, end, id, u.scores[id])
			}
		}
	}
	return best
}

func (u *unigram) encode(ids []int, word string) []int {
	best := u.bestCuttings(word)
	var pieces []string
	for end := len(word); end > 0; {
		start := best[end].start
		// Unknown neighbours are one piece.
		for best[end].id == u.unknownID && start > 0 && best[start].id == u.unknownID {
			start = best[start].start
		}
		pieces = append(pieces, word[start:end])
		end = start
	}
	for _, piece := range slices.Backward(pieces) {
		ids = append(ids, u.spell(piece)...)
	}
	return ids
}

func (u *unigram) spell(piece string) []int {
	if id, known := u.ids[piece]; known {
		return []int{id}
	}
	if u.byteFallback {
		if ids := u.bytes(piece); ids != nil {
			return ids
		}
	}
	return []int{u.unknownID}
}
