// Firefox opens the page that it was asked for, and no welcome or offer beside it.
/* global pref */
pref("browser.aboutwelcome.enabled", false);
pref("browser.preonboarding.enabled", false);
pref("browser.shell.checkDefaultBrowser", false);
pref("browser.startup.homepage_override.mstone", "ignore");
pref("browser.startup.page", 0);
pref("browser.newtabpage.enabled", false);
pref("datareporting.policy.dataSubmissionEnabled", false);
pref("network.captive-portal-service.enabled", false);
pref("network.connectivity-service.enabled", false);
pref("signon.rememberSignons", false);
pref("termsofuse.bypassNotification", true);
