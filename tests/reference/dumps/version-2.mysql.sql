-- A database at schema version 2. Every later deadheat must open it, so never edit this file.
SET foreign_key_checks = 0;
CREATE TABLE `dh_chat` (
  `id` varbinary(1020) NOT NULL,
  `next_position` bigint(20) NOT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
CREATE TABLE `dh_claim` (
  `message` bigint(20) NOT NULL,
  `holder` varbinary(1020) NOT NULL,
  `claimed_at` bigint(20) NOT NULL,
  `expires_at` bigint(20) NOT NULL,
  PRIMARY KEY (`message`),
  CONSTRAINT `dh_claim_ibfk_1` FOREIGN KEY (`message`) REFERENCES `dh_message` (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
CREATE TABLE `dh_entry` (
  `chat` varbinary(1020) NOT NULL,
  `id` varbinary(1020) NOT NULL,
  `position` bigint(20) NOT NULL,
  `role` varbinary(1020) NOT NULL,
  `body` longtext NOT NULL,
  PRIMARY KEY (`chat`,`id`),
  UNIQUE KEY `dh_entry_position` (`chat`,`position`),
  CONSTRAINT `dh_entry_ibfk_1` FOREIGN KEY (`chat`) REFERENCES `dh_chat` (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
CREATE TABLE `dh_inbox` (
  `handle` varbinary(1020) NOT NULL,
  `size` bigint(20) NOT NULL,
  PRIMARY KEY (`handle`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
CREATE TABLE `dh_job` (
  `id` bigint(20) NOT NULL AUTO_INCREMENT,
  `queue` varbinary(1020) NOT NULL,
  `job` varbinary(1020) NOT NULL,
  `worker` varbinary(1020) DEFAULT NULL,
  `receipt` varbinary(1020) DEFAULT NULL,
  `held_until` bigint(20) NOT NULL DEFAULT 0,
  PRIMARY KEY (`id`),
  UNIQUE KEY `dh_job_unfinished` (`queue`,`job`),
  KEY `dh_job_order` (`queue`,`id`)
) ENGINE=InnoDB AUTO_INCREMENT=3 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
CREATE TABLE `dh_member` (
  `room` varbinary(1020) NOT NULL,
  `handle` varbinary(1020) NOT NULL,
  PRIMARY KEY (`room`,`handle`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
CREATE TABLE `dh_message` (
  `id` bigint(20) NOT NULL AUTO_INCREMENT,
  `author` varbinary(1020) NOT NULL,
  `room` varbinary(1020) DEFAULT NULL,
  `recipient` varbinary(1020) DEFAULT NULL,
  `body` longtext NOT NULL,
  `wins` bigint(20) NOT NULL DEFAULT 0,
  PRIMARY KEY (`id`),
  CONSTRAINT `dh_message_one_address` CHECK (`room` is null <> (`recipient` is null))
) ENGINE=InnoDB AUTO_INCREMENT=3 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
CREATE TABLE `dh_receipt` (
  `handle` varbinary(1020) NOT NULL,
  `position` bigint(20) NOT NULL,
  `kind` varbinary(1020) NOT NULL,
  `message` bigint(20) NOT NULL,
  `winner` varbinary(1020) NOT NULL,
  PRIMARY KEY (`handle`,`position`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
CREATE TABLE `dh_store` (
  `version` bigint(20) NOT NULL,
  `test_clock` bigint(20) DEFAULT NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO dh_chat VALUES ('c', 2);
INSERT INTO dh_claim VALUES (1, 'a', 1798801813915, 1798802113915);
INSERT INTO dh_entry VALUES ('c', '1', 1, 'user', '{\"id\":\"1\",\"role\":\"user\",\"text\":\"\\u0000\\u00e9\"}');
INSERT INTO dh_inbox VALUES ('asker', 1);
INSERT INTO dh_job VALUES (1, 'q', 'running', 'a', '112c9d7decbff36b7557d9d5', 1798802113915);
INSERT INTO dh_job VALUES (2, 'q', 'waiting', NULL, NULL, 0);
INSERT INTO dh_member VALUES ('room', 'a');
INSERT INTO dh_member VALUES ('room', 'b');
INSERT INTO dh_message VALUES (1, 'asker', 'room', NULL, '\"Who knows?\"', 1);
INSERT INTO dh_message VALUES (2, 'asker', NULL, 'a', '\"Hello\"', 0);
INSERT INTO dh_receipt VALUES ('asker', 1, 'claimed', 1, 'a');
INSERT INTO dh_store VALUES (2, 1798801813915);
