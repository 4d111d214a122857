package pages_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/tensorrt/engine/internal/pages"
)

// Each page remembers all the tokens up to the last that was written in it, which is what real keys depend on.
func TestEveryListReadsItsOwnPrefixAndNoPageLeaks(t *testing.T) {
	const size, pageSize = 12, 2
	type user struct {
		pages.List
		tokens []int
	}
	pool, written, random := pages.NewPool(size, pageSize, true), map[int]string{}, rand.New(rand.NewPCG(1, 2))
	contents := func(u *user, page int) string {
		return fmt.Sprint(u.Long, u.tokens[:min((page+1)*pageSize, len(u.tokens))])
	}
	write := func(u *user, from int) {
		for page := from / pageSize; page < len(u.Pages); page++ {
			written[u.Pages[page]] = contents(u, page)
		}
		pool.Publish(&u.List, u.tokens)
	}
	users, shared, refused := make([]user, 4), 0, 0
	for range 20000 {
		switch u := &users[random.IntN(len(users))]; {
		case u.Pages == nil:
			u.tokens, u.Long = make([]int, 1+random.IntN(7)), random.IntN(4) == 0
			for i := range u.tokens {
				u.tokens[i] = random.IntN(2)
			}
			held, ok := pool.Admit(&u.List, u.tokens, 1)
			if !ok {
				refused++
				continue
			}
			if held >= len(u.tokens) || pool.Available() < 1 {
				t.Fatalf("%d of %d tokens are held, and %d pages spare", held, len(u.tokens), pool.Available())
			}
			shared += held
			write(u, held)
		case random.IntN(3) > 0 && pool.Grow(&u.List, len(u.tokens)+1):
			u.tokens = append(u.tokens, random.IntN(2))
			write(u, len(u.tokens)-1)
		default:
			pool.Release(&u.List)
		}
		var used []int
		for i := range users {
			for page, n := range users[i].Pages {
				if want := contents(&users[i], page); written[n] != want {
					t.Fatalf("page %d has %s, want %s", n, written[n], want)
				}
				used = append(used, n)
			}
		}
		if used = slices.Compact(slices.Sorted(slices.Values(used))); len(used) != pool.Used() || slices.Contains(used, 0) {
			t.Fatalf("the pages %v are in use, and the pool counts %d", used, pool.Used())
		}
	}
	if shared == 0 || refused == 0 {
		t.Errorf("%d tokens were shared, and %d lists refused", shared, refused)
	}
}

func TestTheEndOfTheOldestPrefixIsEvictedFirst(t *testing.T) {
	pool := pages.NewPool(5, 2, true)
	read := func(tokens ...int) (held int) {
		var l pages.List
		held, _ = pool.Admit(&l, tokens, 0)
		pool.Publish(&l, tokens)
		pool.Release(&l)
		return held
	}
	got := []int{read(1, 1, 1, 1, 0), read(2, 2, 2, 2, 0), read(3, 3, 0), read(2, 2, 2, 2, 0), read(1, 1, 1, 1, 0)}
	if want := []int{0, 0, 0, 4, 2}; !slices.Equal(got, want) {
		t.Errorf("the tokens found are %v, want %v", got, want)
	}
}
