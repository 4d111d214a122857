package check

import (
	"strings"
	"testing"
)

func TestSourceForALaterGoIsRefused(t *testing.T) {
	for _, known := range []string{"", "go1.16", Language, Language + ".9", Language + "rc1"} {
		if why := tooNew(known); why != "" {
			t.Errorf("%q %s", known, why)
		}
	}
	if why := tooNew("go1.99.0"); !strings.HasPrefix(why, "needs Go 1.99, and this gotpu interprets Go 1.2") {
		t.Errorf("got %q", why)
	}
}
