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
	"html"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Hidden stands in for a value.
const Hidden = "<hidden>"

var (
	// secretName passes over TOKENS, TOKENIZER, PASSES and AUTHOR.
	secretName = regexp.MustCompile(`(?i)key|token($|[^si])|secret|pass($|[^e])|credential|auth($|[^o]|ori)|cookie|private|webhook|_pwd|(^|_)(pat|pw|pin|dsn)(_|$)`)
	// switchValue matches what a variable such as USE_AUTH is set to, which is no secret despite the name.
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

// Listed returns a variable's value as a list of the environment shows it.
func Listed(name, value string) string {
	value = login.ReplaceAllString(value, "://"+Hidden+"@")
	if Likely(name, strings.ReplaceAll(value, Hidden+"@", "")) {
		return Hidden
	}
	return value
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
	values []string
}

// minKnownBytes is the length below which a value would turn up in other text by chance.
const minKnownBytes = 6

// Remember has a variable's value hidden wherever it turns up, if it looks like a secret.
func Remember(name, value string) {
	known.Lock()
	defer known.Unlock()
	for _, form := range formsOf(name, value) {
		if !slices.Contains(known.values, form) {
			known.values = append(known.values, form)
		}
	}
}

// formsOf returns the ways in which a secret may be written in other text.
func formsOf(name, value string) (forms []string) {
	if !Likely(name, value) {
		return nil
	}
	if _, err := os.Stat(value); err == nil && localPath.MatchString(value) {
		return nil // A key's file is not the key, and code may name it.
	}
	parts := strings.Split(value, "\n")
	if match := login.FindStringSubmatch(value); match != nil {
		_, password, _ := strings.Cut(match[1], ":")
		parts = append(parts, match[1], password)
	}
	for _, part := range parts {
		if len(part) >= minKnownBytes {
			quoted := strconv.Quote(part)
			forms = append(forms, part, quoted[1:len(quoted)-1], html.EscapeString(part))
		}
	}
	return forms
}

// HideKnown returns text without the values that have been remembered.
func HideKnown(text string) string { return hideValues(text, nil) }

// Hide returns a cell's text without the values that have been remembered, and without any value
// on a %env line but a short number, a short word or a path.
func Hide(text string) string { return hideValues(hideAssignments(text, possible)) }

// HideLikely is Hide for text that will be run again. It keeps the values that do not look like secrets.
func HideLikely(text string) string { return hideValues(hideAssignments(text, Likely)) }

// hideValues hides some values and the remembered ones. The longest go first, since one may contain another.
func hideValues(text string, values []string) string {
	known.Lock()
	values = append(values, known.values...)
	known.Unlock()
	slices.SortFunc(values, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	for _, value := range values {
		text = strings.ReplaceAll(text, value, Hidden)
	}
	return text
}

// envLine matches %env with its argument. It also takes a line that never ran as one, since the secret
// is no less real: a line in a comment or an unfinished block, or one with a slip such as %set_env.
var envLine = regexp.MustCompile(`(?im)^((?:[\t\pZ\x{feff}\x{200b}\x{2060}]|//|/\*|#)*%+[ \t]*(?:set_?)?(?:env|evn)[\t\pZ]+(?:export[ \t]+)?)([^\r\n]+)`)

// hideAssignments also returns the secrets that it found, which are not remembered until the lines have run.
func hideAssignments(text string, hides func(name, value string) bool) (hidden string, found []string) {
	if !strings.Contains(text, "%") {
		return text, nil
	}
	hidden = envLine.ReplaceAllStringFunc(text, func(line string) string {
		match := envLine.FindStringSubmatch(line)
		lead, argument := match[1], match[2]
		argument, _, _ = strings.Cut(argument, " //")
		name, value, assigns := Assignment(strings.TrimSpace(argument))
		if !assigns || !hides(name, value) {
			return line
		}
		found = append(found, formsOf(name, value)...)
		return lead + name + "=" + Hidden
	})
	return hidden, found
}
