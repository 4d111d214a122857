// Package secret keeps what %env sets out of the files and pages that outlive a session.
//
// A secret can get there in two ways. The line that sets it is part of a cell's text, which
// reports quote and the history keeps. Its value may also turn up again, in another line or in
// what a cell prints. The functions here cover both, and never change the number of lines.
//
// Nothing can tell every secret from its name and value, so there are two rules. Hide keeps a
// value only if it is plainly harmless, and is for text that people read. HideLikely keeps a value
// unless it looks like a secret, and is for notebooks, which must still run.
package secret

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Hidden stands in for a value.
const Hidden = "<hidden>"

var (
	secretName = regexp.MustCompile(`(?i)key|token|secret|pass|credential|auth|cookie|private|webhook|_pwd|(^|_)(pat|pw|pin|dsn)(_|$)`)
	// switchValue matches what TOKENIZERS_PARALLELISM or MAX_TOKENS is set to, which is no secret despite the name.
	switchValue = regexp.MustCompile(`(?i)^(|true|false|yes|no|on|off|\d{1,3})$`)
	// login matches the user and the password in an address.
	login = regexp.MustCompile(`://([^/\s]+)@`)
	// assignedSecret matches a part of a query or of a connection string, such as password=….
	assignedSecret = regexp.MustCompile(`(?i)(key|token|secret|password|pwd|sig|signature)=`)
	longWord       = regexp.MustCompile(`[A-Za-z0-9]{16,}`)
	localPath      = regexp.MustCompile(`^(/|\.\.?/|~/|[A-Za-z]:\\)`)
	// plainValue matches short numbers and lists of them, and a short word.
	plainValue = regexp.MustCompile(`^(-?\d{1,5}([.,:]\d{1,5})*|[A-Za-z][a-z]{0,9}|)$`)
)

// Likely reports whether a variable looks like a secret, by its name or by its value.
func Likely(name, value string) bool {
	if secretName.MatchString(name) {
		return !switchValue.MatchString(value)
	}
	if localPath.MatchString(value) {
		return false
	}
	if login.MatchString(value) || assignedSecret.MatchString(value) {
		return true
	}
	return slices.ContainsFunc(longWord.FindAllString(value, -1), func(word string) bool {
		return strings.ContainsAny(word, "0123456789") || word != strings.ToLower(word)
	})
}

// possible reports whether a variable is anything but plainly harmless.
func possible(name, value string) bool {
	return Likely(name, value) || !plainValue.MatchString(value) && !localPath.MatchString(value)
}

// Assignment reads what follows %env, in the form NAME=VALUE or NAME VALUE. The value may be
// quoted. It reports false if there is only a name.
func Assignment(text string) (name, value string, ok bool) {
	end := strings.IndexAny(text, "= \t")
	if end < 0 {
		return text, "", false
	}
	value = strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(text[end:]), "="))
	if unquoted, err := strconv.Unquote(value); err == nil {
		value = unquoted
	} else if len(value) >= 2 && value[0] == value[len(value)-1] && (value[0] == '\'' || value[0] == '"') {
		value = value[1 : len(value)-1]
	}
	return text[:end], value, true
}

// known holds the secrets that have been set. Like the environment, it belongs to the process.
var known struct {
	sync.Mutex
	// values has the longest first, so that one which contains another is hidden whole.
	values []string
}

// minKnownBytes is the length below which a value would turn up in other text by chance.
const minKnownBytes = 6

// Remember has a variable's value hidden wherever it turns up, if it looks like a secret.
func Remember(name, value string) {
	if !Likely(name, value) || localPath.MatchString(value) && strings.Count(value, "/") > 1 {
		return // A key's file is not the key, and code may name it.
	}
	parts := strings.Split(value, "\n")
	if match := login.FindStringSubmatch(value); match != nil {
		parts = append(parts, match[1])
	}
	known.Lock()
	defer known.Unlock()
	for _, part := range parts {
		if len(part) >= minKnownBytes && !slices.Contains(known.values, part) {
			known.values = append(known.values, part)
		}
	}
	slices.SortFunc(known.values, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
}

// HideKnown returns text without the values that have been remembered.
func HideKnown(text string) string {
	known.Lock()
	defer known.Unlock()
	for _, value := range known.values {
		text = strings.ReplaceAll(text, value, Hidden)
	}
	return text
}

// Hide returns a cell's text without the values that have been remembered, and without any value
// on a %env line but a short number, a short word or a path.
func Hide(text string) string { return HideKnown(hideAssignments(text, possible)) }

// HideLikely is Hide for text that will be run again. It keeps the values that do not look like secrets.
func HideLikely(text string) string { return HideKnown(hideAssignments(text, Likely)) }

// envLine matches %env with its argument. It also takes a line that never ran as one, since the secret
// is no less real: a line in a comment or an unfinished block, or one with a slip such as %set_env.
var envLine = regexp.MustCompile(`(?im)^((?:[\t\pZ\x{feff}\x{200b}\x{2060}]|//|/\*|#)*%+[ \t]*(?:set_?)?(?:env|evn)[\t\pZ]+(?:export[ \t]+)?)([^\r\n]+)`)

func hideAssignments(text string, hides func(name, value string) bool) string {
	if !strings.Contains(text, "%") {
		return text
	}
	return envLine.ReplaceAllStringFunc(text, func(line string) string {
		match := envLine.FindStringSubmatch(line)
		lead, argument := match[1], match[2]
		argument, _, _ = strings.Cut(argument, " //")
		name, value, assigns := Assignment(strings.TrimSpace(argument))
		if !assigns || !hides(name, value) {
			return line
		}
		return lead + name + "=" + Hidden
	})
}
